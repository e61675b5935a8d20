"""A package for each head. Everything else loops over this tuple."""

from unet.model.task import Task
from unet.tasks.classifier import ClassifierTask
from unet.tasks.finder import FinderTask
from unet.tasks.instances import InstanceTask
from unet.tasks.links import LinkTask
from unet.tasks.masks import MaskTask

# A task decodes after those before it. Stored optimizer state goes by this order, so new tasks come last.
TASKS: tuple[Task, ...] = (MaskTask(), FinderTask(), ClassifierTask(), InstanceTask(), LinkTask())
