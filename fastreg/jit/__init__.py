"""How kernels are compiled, cached, threaded and vectorised."""
