"""Users' inputs and labels, from whatever files they are in."""
