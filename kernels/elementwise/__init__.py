"""Functions of each element, such as add, ReLU and cast, with broadcasting; and fill."""
