"""Evaluation of a classifier from its labels and scores. Nothing here imports TensorFlow.

`assessment` computes the numbers, with `ranking`, `uncertainty`, `calibration`, `decision` and `figures`. `verdict`
puts them in words, `plots` and `page` in HTML, and `report` is the public class that joins these.
"""
