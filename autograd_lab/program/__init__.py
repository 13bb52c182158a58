"""The one record of a run, the ways to make one, and the one executor of such a record.

record.py     a Program: nodes, each with its op, its line and its scope
executor.py   runs a Program under any rule for its nodes, and frees values as it goes
stage.py      makes one from shapes alone, for `jit` and control flow
recorder.py   makes one from a real run, with its values, for traces and diagnosis
"""
