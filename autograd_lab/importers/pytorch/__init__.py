"""Runs PyTorch code on our engine.

The code runs as ever, but PyTorch hands each op to us in place of computing it. What the code gets
back is a *hollow* tensor: it has the right shape, dtype and strides, and memory that nothing has
written. Its real value is a Tensor of ours. So PyTorch says which ops run, and our tapes hear them.

    call, run   one call: arguments in, results out, and what is switched on in between
    dispatch    one op: by a rule, or broken into simpler ops
    aten        what PyTorch can tell of an op without computing it
    rules/      ATen's ops in ours
    memory      which Tensor each torch tensor stands for, through views and writes
    autocast    CUDA's rules for mixed precision
    functions   `torch.autograd.Function`, checkpoints and hooks on gradients
    modules     their names and scopes
    snapshot    leaving them as they were
    weights     Variables that share the parameters' memory
    check       the first call, against PyTorch itself
    hooks       where PyTorch lets us listen in
    convert     dtypes, arrays and nested structures
"""
