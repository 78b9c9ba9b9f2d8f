"""How many bits does a kernel keep?"""
