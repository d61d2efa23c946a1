% Six activities of the data set `days` as compositions of three body concepts.
%
% The descriptions come from the activities' names and were not checked against video.

nn(arms_net,   [X], V, [still, one, both])            :: arms(X, V).
nn(legs_net,   [X], V, [still, step, bend])           :: legs(X, V).
nn(rhythm_net, [X], V, [none, once, steady, quick])   :: rhythm(X, V).

% Most combinations, such as one step with one arm moving, are none of the six.
intended(gaps).

activity(X, nothing) :- arms(X, still), legs(X, still), rhythm(X, none).
activity(X, wave)    :- arms(X, one),   legs(X, still), rhythm(X, steady).
activity(X, clap)    :- arms(X, both),  legs(X, still), rhythm(X, quick).
activity(X, walk)    :- arms(X, both),  legs(X, step),  rhythm(X, steady).
activity(X, jump)    :- arms(X, both),  legs(X, bend),  rhythm(X, quick).
activity(X, fall)    :- arms(X, both),  legs(X, bend),  rhythm(X, once).
