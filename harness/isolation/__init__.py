"""Judging kernels in a child process, so that one which crashes, hangs or ruins its device costs only that case.

A Station holds the kernels and does the work. A Supervisor keeps one alive in a Child, and speaks JSON to it. The child
is a fresh interpreter that loads the kernels by name, since forking is unsafe once a framework has started.
"""
