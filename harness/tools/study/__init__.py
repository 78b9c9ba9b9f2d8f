"""Is a cheaper precision safe?"""
