"""An NVIDIA GPU, through cuda-bindings. It needs neither torch nor a compiler."""
