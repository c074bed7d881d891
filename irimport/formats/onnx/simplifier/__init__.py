"""What `simplify` adds to importing and exporting: keeping the source's own nodes."""
