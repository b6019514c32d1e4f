"""`preprocess` and its expression tables, and fitting RMA, VSN and MAS5. `runtime.scales` applies the fitted scales."""
