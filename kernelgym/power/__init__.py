"""Power sensors, and the energy windows measured with them."""
