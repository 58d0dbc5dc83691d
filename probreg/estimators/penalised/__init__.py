"""Ridge, the lasso and the elastic net."""
