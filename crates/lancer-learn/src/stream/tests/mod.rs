mod checks;
mod dice;
mod feed;
mod incidents;
mod simulation;
mod state;
mod traffic;
