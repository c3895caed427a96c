"""An oracle: a mutant fails when it takes more than `tolerance` from the probability of its original's answer."""

import torch

from fuzzer.oracles import Oracle, Verdict


class Doubt(Oracle):
    def __init__(self, labels, outputs, tolerance, device):
        super().__init__(labels, outputs, tolerance, device)
        self.confidence, self.answer = outputs.softmax(1).max(1)

    def judge(self, outputs, origins):
        now = outputs.softmax(1).gather(1, self.answer[origins, None])[:, 0]
        margin = self.tolerance - (self.confidence[origins] - now)
        # There is one way to fail, so an original has one fault at most.
        return Verdict(failed=margin < 0, margin=margin, outcome=torch.zeros_like(origins))

    def answers(self, outputs):
        return outputs.argmax(1).tolist()
