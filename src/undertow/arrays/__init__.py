"""`Array`, its views and indices, and the border with ndarrays."""
