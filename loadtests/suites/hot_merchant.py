"""Nine sales in ten go to one merchant, such as a delivery app."""

from loadtests.runs.users import Cardholders


class HotMerchant(Cardholders):
    suite = "hot-merchant"
    hot_merchant = 0.9
