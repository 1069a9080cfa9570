from skorch.callbacks import Callback


class Interrupt(Callback):
    """Press Ctrl-C as this epoch begins. The first is 1."""

    def __init__(self, epoch):
        self.epoch = epoch

    def on_epoch_begin(self, net, **kwargs):
        if len(net.history) == self.epoch:
            raise KeyboardInterrupt
