"""The head and the workers as Ray actors. No other package imports Ray."""
