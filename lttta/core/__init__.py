"""The step, the network, what trains, and the interfaces that parts implement."""
