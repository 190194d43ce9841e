"""Record calls without their values, and work out from that what is safe to cache."""
