"""Says why a training step goes wrong, and on which line. It needs no Jupyter."""

from autograd_lab.diagnosis.examine import diagnose
from autograd_lab.diagnosis.findings import Finding, Trial
from autograd_lab.diagnosis.report import Report

__all__ = ["Finding", "Report", "Trial", "diagnose"]
