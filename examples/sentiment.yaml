model: sentiment.py:load
preprocess: sentiment.py:preprocess
kind: text
seeds: ../../shared/data/sentiment/test.csv
train: ../../shared/data/sentiment/train.csv
