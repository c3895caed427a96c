"""The columns of an image's recipe. From `SLOTS` on come the changed values' places, and then their levels."""

# The first eleven are also the operators' numbers; the twelfth operator changes pixels.
TRANSLATE, SCALE, SHEAR, ROTATE, CONTRAST, BRIGHTNESS, BLUR, JPEG, GAUSSIAN, SPECKLE, SALT, DRAW, SLOTS = range(13)
TRANSFORMS = GAUSSIAN
PIXELS = DRAW

OPPOSITE = 256
"""A slot's level that stands for whichever of 0 and 255 is farther from what is there."""
