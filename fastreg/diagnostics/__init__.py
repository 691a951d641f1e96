"""How a model errs: learning curves, and bias against variance."""
