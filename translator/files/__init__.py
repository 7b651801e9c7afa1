"""Files and their bytes: the protobuf of a program, weights, pickles, archives, and outputs that appear whole."""
