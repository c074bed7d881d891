"""Quantizing a float model after training.

`preparation` brings it into shape, and `placement` decides what computes in integers. On the
`samples`, `equalization` evens out the channels of `bundles`, `calibration` chooses the `grids`,
`compensation` rounds the weights, and `correction` takes the mean error out of each layer.
`emission` writes the result, and `report` measures it. `weights` alone needs no samples.
"""
