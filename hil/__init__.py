"""The loop in real time: sites, simulation, the served twin, live runs and replay."""

from coldaisle.hil.demonstration import demo
from coldaisle.hil.live import LOCK_STEP, Access, commission, run
from coldaisle.hil.roster import make_controller, make_mpc, make_pid
from coldaisle.hil.runtime import configure
from coldaisle.hil.served import serve, serve_recording
from coldaisle.hil.simulation import simulate
from coldaisle.hil.site import Site, load_site, parse_site
from coldaisle.hil.stepper import Stepper
from coldaisle.hil.template import site_text, write_site

__all__ = [
    "LOCK_STEP",
    "Access",
    "Site",
    "Stepper",
    "commission",
    "configure",
    "demo",
    "load_site",
    "make_controller",
    "make_mpc",
    "make_pid",
    "parse_site",
    "run",
    "serve",
    "serve_recording",
    "simulate",
    "site_text",
    "write_site",
]
