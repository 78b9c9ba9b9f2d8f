"""Where does a kernel overflow?"""
