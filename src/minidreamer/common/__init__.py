"""What every layer may use: errors, safe writing, and the arrays that pass between layers."""
