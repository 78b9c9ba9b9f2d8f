"""Judging results that were computed elsewhere: by a program in another language, or on the user's own tensors."""
