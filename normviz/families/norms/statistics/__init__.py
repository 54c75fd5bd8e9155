"""The norms that divide by a statistic: group, layer, RMS, instance and Lp."""
