model: ../paper_models.py:lenet5
kind: image
seeds: ../paper_data.py:digits200
variants:
  deepxplore: {peers: [../paper_models.py:lenet1, ../paper_models.py:lenet4]}
