"""Dense and grouped convolution on the AMP unit."""
