"""The views of a recurrent layer: unrolled over time, as one cell, and as lines along the sequence."""
