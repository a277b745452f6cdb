"""Objects in other processes, on this machine or on Ray, and handing work to them."""
