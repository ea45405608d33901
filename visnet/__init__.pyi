from .analysis.attribution import Attribution as Attribution
from .api.explanation import Working as Working
from .api.explanation import attribute as attribute
from .api.explanation import explain as explain
from .api.explanation import record as record
from .api.generation import generate as generate
from .api.models import build as build
from .api.models import load as load
from .api.models import save as save
from .api.rendering import render as render
from .api.rendering import render_svg as render_svg
from .api.training import evaluate as evaluate
from .api.training import load_data as load_data
from .api.training import train as train
from .api.training import train_on_sample as train_on_sample
from .api.window import show as show
from .data.dataset import Dataset as Dataset
from .errors import VisnetError as VisnetError
from .model.model import Model as Model
from .model.recipe import Recipe as Recipe
from .model.recording import Recording as Recording
from .training.evaluation import Evaluation as Evaluation
from .training.run import Run as Run

__version__: str
