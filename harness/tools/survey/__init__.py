"""What is wrong with other libraries' kernels?"""
