from mutators.audio.mutator import AudioMutator, AudioOptions

__all__ = ["AudioMutator", "AudioOptions"]
