% Nine everyday activities (Hu et al., "Proto-CSNet", MSN 2024) as compositions of five body concepts.
%
% The descriptions come from the activities' names and were not checked against video.

nn(rhythm_net, [X], V, [once, repeated])             :: rhythm(X, V).
nn(height_net, [X], V, [level, dips, falls, rises])  :: body_height(X, V).
nn(legs_net,   [X], V, [still, bend, step])          :: legs(X, V).
nn(arms_net,   [X], V, [passive, active])            :: arms(X, V).
nn(pace_net,   [X], V, [steady, quick])              :: pace(X, V).

% Most combinations, such as stepping while rising, are none of the nine.
intended(gaps).

% One change of posture, or a movement that is kept up.
posture(X, Height, Legs) :- rhythm(X, once), body_height(X, Height), legs(X, Legs).
ongoing(X, Height, Legs) :- rhythm(X, repeated), body_height(X, Height), legs(X, Legs).

activity(X, sit_down) :- posture(X, falls, bend),  arms(X, passive), pace(X, steady).
activity(X, stand_up) :- posture(X, rises, bend),  arms(X, passive), pace(X, steady).
activity(X, squat)    :- posture(X, dips, bend),   arms(X, passive), pace(X, steady).
activity(X, pick_up)  :- posture(X, dips, still),  arms(X, active),  pace(X, steady).
activity(X, fall)     :- posture(X, falls, bend),  arms(X, active),  pace(X, quick).
activity(X, walk)     :- ongoing(X, level, step),  arms(X, passive), pace(X, steady).
activity(X, run)      :- ongoing(X, level, step),  arms(X, active),  pace(X, quick).
activity(X, jump)     :- ongoing(X, rises, bend),  arms(X, passive), pace(X, quick).
activity(X, wave)     :- ongoing(X, level, still), arms(X, active),  pace(X, steady).
