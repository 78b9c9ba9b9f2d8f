"""How fast is a kernel?"""
