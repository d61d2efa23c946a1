% The seven activities of ESP-Fi HAR as compositions of four body concepts.
%
% The descriptions come from the activities' names and were not checked against video.

nn(rhythm_net, [X], V, [once, repeated])               :: rhythm(X, V).
nn(height_net, [X], V, [level, dips, falls, bounces])  :: body_height(X, V).
nn(legs_net,   [X], V, [still, bend, step])            :: legs(X, V).
nn(pace_net,   [X], V, [steady, quick])                :: pace(X, V).

% Most combinations, such as a repeated fall, are none of the seven.
intended(gaps).

activity(X, walk)     :- rhythm(X, repeated), body_height(X, level),   legs(X, step),  pace(X, steady).
activity(X, run)      :- rhythm(X, repeated), body_height(X, bounces), legs(X, step),  pace(X, quick).
activity(X, jump)     :- rhythm(X, repeated), body_height(X, bounces), legs(X, bend),  pace(X, quick).
activity(X, arm_wave) :- rhythm(X, repeated), body_height(X, level),   legs(X, still), pace(X, steady).
activity(X, turn)     :- rhythm(X, once),     body_height(X, level),   legs(X, step),  pace(X, steady).
activity(X, squat)    :- rhythm(X, once),     body_height(X, dips),    legs(X, bend),  pace(X, steady).
activity(X, fall)     :- rhythm(X, once),     body_height(X, falls),   legs(X, bend),  pace(X, quick).
