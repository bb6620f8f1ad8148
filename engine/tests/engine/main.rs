mod build;
mod cases;
mod exactness;
mod generate;
mod kernel;
mod rig;
