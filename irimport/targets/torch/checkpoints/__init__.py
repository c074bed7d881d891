"""Loading a `state_dict` that an earlier release saved, whose keys and layouts were others."""
