"""Half of all requests are for one wallet, such as a fleet's shared card."""

from loadtests.runs.users import Cardholders


class HotWallet(Cardholders):
    suite = "hot-wallet"
    hot_wallet = 0.5
