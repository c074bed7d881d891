"""File formats. Each package holds a format's reader, its writer and its exporter."""
