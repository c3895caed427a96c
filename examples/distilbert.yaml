model: distilbert.py:load
preprocess: distilbert.py:preprocess
kind: text
seeds: ../../shared/data/sentiment/test.csv
