"""What is computed: SCMs, CPDs, kernels and the tasks built from them."""
