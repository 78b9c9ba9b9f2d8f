"""The product of block-scaled FP8, FP4 and int8 matrices."""
