"""The Multistep tab of TensorBoard. Its page is in `static/`."""
