model: wav2vec2.py:load
preprocess: wav2vec2.py:preprocess
postprocess: wav2vec2.py:decode
kind: audio
seeds: ../../shared/data/speech/transcripts.csv
sample_rate: 16000
