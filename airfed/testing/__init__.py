"""Benches: unit tests of one part in milliseconds, with no data, Ray or files."""

from airfed.testing.algorithms import AlgorithmBench
from airfed.testing.updates import PowerBench, SchedulerBench, StrategyBench, UplinkBench

__all__ = ["AlgorithmBench", "PowerBench", "SchedulerBench", "StrategyBench", "UplinkBench"]
