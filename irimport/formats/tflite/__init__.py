"""TensorFlow Lite (LiteRT) behind the interfaces."""
