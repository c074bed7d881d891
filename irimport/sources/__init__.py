"""Source formats: each adapts a kind of model file to the neutral interfaces."""
